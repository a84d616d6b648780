package metrics

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func allSamples(t *testing.T) string {
	_, e := policed(t)
	e.Files = func() []File { return []File{{Hook: "b0", Applied: true}} }
	return scrape(t, e) + scrape(t, shaping(""))
}

// Two hosts have the same devices and rules, and every series rises.
func TestDashboardTellsHostsApart(t *testing.T) {
	var series []string
	for _, found := range regexp.MustCompile(`(?m)^(policer_\w+\{.*)\} \S+$`).FindAllStringSubmatch(allSamples(t), -1) {
		for _, host := range []string{"a", "b"} {
			series = append(series, fmt.Sprintf("{series: %q, values: 1+1x5}", found[1]+`,instance="`+host+`"}`))
		}
	}
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal([]byte(contents(t, "dashboard.json")), &dashboard))
	everything := strings.NewReplacer("$__rate_interval", "4m", "$instance", ".*", "$interface", ".*", "$direction", ".*", "topk(10,", "topk(1000,")
	var checks []string
	for _, panel := range dashboard.Panels {
		var queries []string
		hosts := 1
		for _, target := range panel.Targets {
			queries = append(queries, "("+everything.Replace(target.Expr)+")")
			if strings.Contains(target.LegendFormat, "{{instance}}") {
				hosts = 2
			}
		}
		// A legend without the host goes with a query that sums over hosts, and the reverse.
		query := "count(count by (instance) (" + strings.Join(queries, " or ") + "))"
		checks = append(checks, fmt.Sprintf("{expr: %q, eval_time: 5m, exp_samples: [{labels: '{}', value: %d}]}", query, hosts))
	}
	if len(checks) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	promtool(t, "", "test", "rules", save(t, fmt.Sprintf("tests: [{interval: 1m, input_series: [%s], promql_expr_test: [%s]}]",
		strings.Join(series, ",\n"), strings.Join(checks, ",\n"))))
}
