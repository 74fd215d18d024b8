package config

import (
	"errors"
	"math"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// parsers read every setting that is not text. Each error completes "X is not".
var parsers = map[reflect.Type]func(string) (int64, error){
	reflect.TypeFor[bool]():          parseSwitch,
	reflect.TypeFor[int]():           parseCount,
	reflect.TypeFor[int64]():         parseSize,
	reflect.TypeFor[os.FileMode]():   parseMode,
	reflect.TypeFor[time.Duration](): parseDuration,
}

func parseSwitch(text string) (int64, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return 1, nil
	case "false", "no", "off", "0":
		return 0, nil
	}
	return 0, errors.New("true or false")
}

// parseCount reads decimal, where YAML would take 010 for eight.
func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("a whole number from 0 to 2147483647, in digits alone")
	}
	return n, nil
}

var (
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d{1,2})?) ?([a-z]*)$`)
	sizeUnits   = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"k": 1 << 10, "ki": 1 << 10, "kib": 1 << 10, "m": 1 << 20, "mi": 1 << 20, "mib": 1 << 20,
		"g": 1 << 30, "gi": 1 << 30, "gib": 1 << 30, "t": 1 << 40, "ti": 1 << 40, "tib": 1 << 40,
	}
)

func parseSize(text string) (int64, error) {
	if m := sizePattern.FindStringSubmatch(strings.ToLower(strings.ReplaceAll(text, "_", ""))); m != nil {
		n, err := strconv.ParseFloat(m[1], 64)
		if unit := sizeUnits[m[2]]; err == nil && unit != 0 && n*unit < 1<<53 {
			return int64(math.Round(n * unit)), nil
		}
	}
	return 0, errors.New("a size: write it as 512MiB or 4GiB")
}

// parseMode reads octal as chmod does, with or without the leading zero. A tool
// that rewrites YAML may turn 0660 into 432, which as octal would let everyone
// connect; like all such numbers, it fails the check on the owner's bits.
func parseMode(text string) (int64, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil || mode&0o600 != 0o600 {
		return 0, errors.New(`an octal mode that lets the owner read and write: write it as "0660"`)
	}
	return int64(mode), nil
}

func parseDuration(text string) (int64, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d < 0 {
		return 0, errors.New("a duration: write it with its unit, as in 500ms, 15s or 2m")
	}
	return int64(d), nil
}
