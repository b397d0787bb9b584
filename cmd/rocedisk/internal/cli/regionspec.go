package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
	"github.com/rocedisk/rocedisk/server/api"
)

// parseRegion reads [NAME=]SIZE[,file=PATH][,ro]. With a file, a SIZE of 0 or
// none stands for the file's own.
func parseRegion(text, defaultName string) (api.RegionSpec, error) {
	spec := api.RegionSpec{Name: defaultName}
	if err := fillRegion(&spec, strings.Split(text, ",")); err != nil {
		return api.RegionSpec{}, cmdkit.Usagef("region %q: %w", text, err)
	}
	return spec, nil
}

func fillRegion(spec *api.RegionSpec, fields []string) error {
	sizeText := fields[0]
	if name, rest, named := strings.Cut(sizeText, "="); named {
		spec.Name, sizeText = strings.TrimSpace(name), rest
	}
	if err := api.CheckRegionName(spec.Name); err != nil {
		return err
	}
	if strings.TrimSpace(sizeText) != "" {
		size, err := cmdkit.ParseSize(sizeText)
		if err != nil {
			return fmt.Errorf("%q is %w, as in scratch=1G", sizeText, err)
		}
		spec.Size = int64(size)
	}
	for _, field := range fields[1:] {
		key, value, hasValue := strings.Cut(field, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value)
		switch {
		case key == "" && !hasValue:
		case key == "ro" && !hasValue:
			spec.ReadOnly = true
		case key == "file" && value != "" && spec.File == "":
			spec.File = value
		default:
			return fmt.Errorf("%q does not belong in it; write NAME=SIZE[,file=PATH][,ro]", field)
		}
	}
	if spec.Size == 0 && spec.File == "" {
		return errors.New("it has no size; give one above 0, as in scratch=1G")
	}
	return nil
}
