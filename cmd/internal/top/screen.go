package top

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/xdp-policer/policer/policy"
)

// Show fills the terminal until the user quits or ctx is done.
func Show(ctx context.Context, terminal io.Writer, subject Subject, interval time.Duration) error {
	b, err := newBoard(subject)
	if err != nil {
		return err
	}
	program := tea.NewProgram(&screen{board: b, interval: interval},
		tea.WithContext(ctx), tea.WithOutput(terminal), tea.WithoutSignalHandler())
	if _, err = program.Run(); errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// screen is the part of a board that fits the terminal.
type screen struct {
	*board
	interval      time.Duration
	width, height int
	// first is the topmost row in view.
	first int
}

func (s *screen) Init() tea.Cmd { return tea.Batch(s.readAfter(s.interval), s.scanAfter(0)) }

func (s *screen) readAfter(wait time.Duration) tea.Cmd {
	return tea.Tick(wait, func(time.Time) tea.Msg { return read(s.subject) })
}

func (s *screen) scanAfter(wait time.Duration) tea.Cmd {
	return tea.Tick(wait, func(time.Time) tea.Msg { return scanFlows(s.subject) })
}

func (s *screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var next tea.Cmd
	switch msg := msg.(type) {
	case reading:
		s.take(msg)
		next = s.readAfter(max(s.interval, restPerWork*msg.took))
	case scan:
		s.scan = msg
		next = s.scanAfter(max(s.interval, restPerWork*msg.took))
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		next = s.press(msg.String())
	}
	s.first = max(0, min(s.first, len(s.rows)-s.page()))
	return s, next
}

func (s *screen) press(key string) tea.Cmd {
	switch key {
	case "q", "esc", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "up", "k":
		s.first--
	case "down", "j":
		s.first++
	case "pgup", "b":
		s.first -= s.page()
	case "pgdown", "space":
		s.first += s.page()
	case "home", "g":
		s.first = 0
	case "end", "G":
		s.first = len(s.rows)
	case "s":
		s.order, s.first = (s.order+1)%orders, 0
		s.sort()
	case "r":
		s.reversed, s.first = !s.reversed, 0
		s.sort()
	case "u":
		s.unit = (s.unit + 1) % (policy.Packets + 1)
		s.sort()
	}
	return nil
}

// room is the lines left by the headline, the notices, the rules' heading and the footer.
func (s *screen) room() int { return s.height - 4 - len(s.notices()) }

// page is how many rows are in view. Offenders may take up to a third of the room from them.
func (s *screen) page() int {
	room := s.room()
	return max(1, min(len(s.rows), room-len(s.offenderLines(room/3-offenderHeading, s.width))))
}

func (s *screen) View() tea.View {
	shown := s.rows[s.first:min(s.first+s.page(), len(s.rows))]
	lines := append([]string{bold.Styled(s.headline())}, s.notices()...)
	lines = append(append(lines, ""), s.ruleLines(shown, s.width, true)...)
	lines = append(lines, s.offenderLines(s.room()-len(shown)-offenderHeading, s.width)...)

	filled := make([]string, max(s.height-1, 0), s.height+1)
	copy(filled, lines)
	filled = append(filled, s.footer(len(shown)))
	for i, line := range filled {
		filled[i] = ansi.Truncate(line, s.width, "…")
	}
	view := tea.NewView(strings.Join(filled, "\n"))
	view.AltScreen = true
	return view
}

func (s *screen) footer(shown int) string {
	sorted := s.order.String()
	if s.reversed {
		sorted += ", reversed"
	}
	units := [...]string{"each rule's", policy.Bytes: "bits", policy.Packets: "packets"}[s.unit]
	text := fmt.Sprintf("%s quit  %s sort: %s  %s reverse  %s unit: %s",
		bold.Styled("q"), bold.Styled("s"), sorted, bold.Styled("r"), bold.Styled("u"), units)
	if shown < len(s.rows) {
		text = fmt.Sprintf("%s %d-%d/%d  %s", bold.Styled("↑↓"), s.first+1, s.first+shown, len(s.rows), text)
	}
	return text
}
