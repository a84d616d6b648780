package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/xdp-policer/policer/cmd/internal/outfile"
)

func printLines(cmd *cobra.Command, lines ...string) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n"))
	return err
}

// remark writes a line to standard error, with nothing in it that a terminal would obey.
func remark(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			return r
		}
		return unicode.ReplacementChar
	}, fmt.Sprintf(format, args...)))
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, w := range warnings {
		remark(cmd, "warning: %s", w)
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func addOutputFlag(cmd *cobra.Command, path *string, name, help string) {
	cmd.Flags().Func(name, help, func(text string) error {
		if *path = text; text == "" || text == "-" {
			return errors.New("name a file, since standard output carries the result")
		}
		return nil
	})
}

func writeOutput(path string, inputs []fs.FileInfo, write func(io.Writer) error) error {
	err := outfile.Write(path, inputs, write)
	if errors.Is(err, outfile.ErrOverwritesInput) {
		return usageError{err}
	}
	return err
}
