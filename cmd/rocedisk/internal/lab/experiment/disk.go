package experiment

import (
	"context"
	"errors"
)

func newDisk(context.Context, *bench) (rig, error) { return nil, errors.ErrUnsupported }
