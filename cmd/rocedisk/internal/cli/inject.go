package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
	"github.com/rocedisk/rocedisk/server/api"
)

func revokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke TARGET",
		Short: "Refuse access to a range, as if its key had been revoked",
		Long: `Revoke answers requests for a range with a remote access error. The client
gives EIO for each, and builds a new queue pair. Trim and zero count as writes.`,
		Example: `  rocedisk fault revoke localhost --range 1M+64K
  rocedisk fault revoke localhost --ops write --rate 1% --seed 7
  rocedisk fault revoke localhost --ops flush --count 1`,
	}
	spec := &api.FaultSpec{Kind: api.FaultRevoke}
	flags := cmd.Flags()
	flags.Var(rangeFlag{spec}, "range", "bytes to revoke (default: the whole region)")
	flags.Var(opsFlag{spec}, "ops", "what to refuse, of read, write and flush (default: read,write)")
	flags.Var((*cmdkit.Percent)(&spec.Rate), "rate", "refuse only this share of the requests, such as 1%")
	flags.Var(cmdkit.Count(&spec.Count, 1, math.MaxInt32), "count", "end after this many refusals")
	addSeedFlag(cmd, spec)
	return injects(cmd, spec)
}

func linkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "link TARGET",
		Short: "Drop, duplicate, reorder, corrupt or delay packets",
		Long:  "Link spoils the RoCEv2 packets of a region's clients, in both directions.",
		Example: `  rocedisk fault link localhost --drop 1% --dup 1% --reorder 1% --corrupt 1%
  rocedisk fault link localhost --drop 100% --after 2s --for 5s`,
	}
	spec := &api.FaultSpec{Kind: api.FaultLink}
	flags := cmd.Flags()
	flags.Var((*cmdkit.Percent)(&spec.Drop), "drop", "share of packets to lose, such as 1%")
	flags.Var((*cmdkit.Percent)(&spec.Duplicate), "dup", "share of packets to deliver twice")
	flags.Var((*cmdkit.Percent)(&spec.Reorder), "reorder", "share of packets to deliver late")
	flags.Var((*cmdkit.Percent)(&spec.Corrupt), "corrupt", "share of packets to damage")
	flags.Var(cmdkit.Duration((*time.Duration)(&spec.Delay)), "delay", "hold every packet this long, such as 1ms")
	addSeedFlag(cmd, spec)
	return injects(cmd, spec)
}

func midReadCommand() *cobra.Command {
	return injects(&cobra.Command{
		Use:     "mid-read TARGET",
		Short:   "Take the memory away part-way through the next multi-packet Read",
		Example: "  rocedisk fault mid-read localhost",
	}, &api.FaultSpec{Kind: api.FaultMidRead})
}

func rekeyCommand() *cobra.Command {
	return injects(&cobra.Command{
		Use:     "rekey TARGET",
		Short:   "Invalidate the keys that clients hold",
		Long:    "Rekey invalidates the keys that clients hold. It strikes once: their new keys work.",
		Example: "  rocedisk fault rekey localhost --after 2s",
	}, &api.FaultSpec{Kind: api.FaultRekey})
}

func qpErrorCommand() *cobra.Command {
	return injects(&cobra.Command{
		Use:     "qp-error TARGET",
		Short:   "Put the region's queue pairs into the error state",
		Long:    "Qp-error puts the region's queue pairs into the error state. It strikes once: new ones work.",
		Example: "  rocedisk fault qp-error localhost",
	}, &api.FaultSpec{Kind: api.FaultQPError})
}

func addSeedFlag(cmd *cobra.Command, spec *api.FaultSpec) {
	cmd.Flags().Uint64Var(&spec.Seed, "seed", 0, "make the random choices from seed `N`")
}

// injects makes cmd send the server the spec, which its flags fill in.
func injects(cmd *cobra.Command, spec *api.FaultSpec) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(cmdkit.Duration((*time.Duration)(&spec.After)), "after", "start this much later, such as 2s")
	flags.Var(cmdkit.Duration((*time.Duration)(&spec.For)), "for", "last this long (default: until 'fault clear')")
	return callsServer(cmd, func(server remote, _ []string) error {
		// To the server, zero means "always" and "for ever".
		if flags.Changed("rate") && spec.Rate == 0 {
			return cmdkit.Usagef("--rate 0 would refuse nothing; give a higher rate, or none to refuse every request")
		}
		if flags.Changed("for") && spec.For == 0 {
			return cmdkit.Usagef("--for 0 would end the fault at once; give a longer time, or none to keep it until 'fault clear'")
		}
		if err := spec.Check(); err != nil {
			return cmdkit.Usagef("%w", err)
		}
		fault, err := server.AddFault(cmd.Context(), *spec)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "added fault %d: %s\n", fault.ID, cmdkit.OneLine(fault.String()))
		}
		return err
	})
}

type rangeFlag struct{ spec *api.FaultSpec }

func (r rangeFlag) Set(text string) error {
	offsetText, lengthText, _ := strings.Cut(text, "+")
	offset, offsetErr := cmdkit.ParseSize(offsetText)
	length, lengthErr := cmdkit.ParseSize(lengthText)
	if offsetErr != nil || lengthErr != nil || length == 0 {
		return errors.New("not a range; write OFFSET+LENGTH with a length above 0, like 1M+64K")
	}
	r.spec.Offset, r.spec.Length = int64(offset), int64(length)
	return nil
}

func (rangeFlag) String() string { return "" }

func (rangeFlag) Type() string { return "OFFSET+LENGTH" }

type opsFlag struct{ spec *api.FaultSpec }

func (o opsFlag) Set(text string) error {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(words) == 0 {
		return errors.New("name at least one of read, write and flush")
	}
	for _, word := range words {
		o.spec.Ops = append(o.spec.Ops, api.FaultOp(word))
	}
	return nil
}

func (opsFlag) String() string { return "" }

func (opsFlag) Type() string { return "LIST" }
