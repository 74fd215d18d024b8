package daemon

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/plain"
)

func newLogger(settings config.Log) hclog.Logger {
	var output io.Writer = os.Stderr
	if settings.Format == "json" {
		output = plain.JSON(output)
	}
	return hclog.New(&hclog.LoggerOptions{
		Name:       "p11accel",
		Level:      hclog.LevelFromString(settings.Level),
		JSONFormat: settings.Format == "json",
		Output:     output,
	})
}

// processName is whatever the process calls itself, made printable, or "?".
func processName(pid int) string {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil {
		return "?"
	}
	return plain.Text(strings.TrimSuffix(string(name), "\n"))
}
