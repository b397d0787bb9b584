package cmdkit

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	typedOnlyAnnotation = "rocedisk_typed_only"
	rivalsAnnotation    = "rocedisk_rivals"
)

// Variable returns the environment variable that sets the named flag.
func Variable(flag string) string {
	return "ROCEDISK_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// TypedOnly keeps the environment from setting the named flags. It is for a
// flag that destroys data, or whose name means something else to serve or
// attach.
func TypedOnly(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.Flags().SetAnnotation(name, typedOnlyAnnotation, nil))
	}
}

// Rivals marks flags as alternatives: typing one overrides the variables of all.
func Rivals(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.Flags().SetAnnotation(name, rivalsAnnotation, names))
	}
}

// ApplyEnvironment sets each flag that was not typed from its variable. A
// repeatable flag takes several values separated by semicolons.
func ApplyEnvironment(cmd *cobra.Command) error {
	flags := cmd.Flags()
	var open []*pflag.Flag
	flags.VisitAll(func(flag *pflag.Flag) {
		_, typedOnly := flag.Annotations[typedOnlyAnnotation]
		overridden := flag.Changed || slices.ContainsFunc(flag.Annotations[rivalsAnnotation], flags.Changed)
		// $ROCEDISK_SERVER is what --run tells its command, never a flag.
		if !typedOnly && !overridden && !slices.Contains([]string{"help", "version", "server"}, flag.Name) {
			open = append(open, flag)
		}
	})
	for _, flag := range open {
		for _, value := range valuesOf(flag) {
			if err := flag.Value.Set(value); err != nil {
				return Usagef("$%s is %q: %w", Variable(flag.Name), value, err)
			}
			flag.Changed = true
		}
	}
	return nil
}

var switchWords = map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}

func valuesOf(flag *pflag.Flag) []string {
	values := []string{os.Getenv(Variable(flag.Name))}
	if flag.Value.Type() == "stringArray" {
		values = strings.Split(values[0], ";")
	}
	for i, value := range values {
		value = strings.TrimSpace(value)
		if flag.Value.Type() == "bool" {
			value = strings.ToLower(value)
			if word, ok := switchWords[value]; ok {
				value = word
			}
		}
		values[i] = value
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}
