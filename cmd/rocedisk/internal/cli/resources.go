package cli

import (
	"errors"
	"slices"
)

// resources are what a command has to give back, last first.
type resources []func() error

func (r *resources) add(release func() error) { *r = append(*r, release) }

// close releases everything, once.
func (r *resources) close() (err error) {
	for _, release := range slices.Backward(*r) {
		err = errors.Join(err, release())
	}
	*r = nil
	return err
}
