package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
	"github.com/rocedisk/rocedisk/server/api"
)

func faultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fault",
		Short: "Make remote memory fail, on demand",
		Long: `Fault injects faults into a region of a running server, and returns at once.
They act in the RDMA engine, so a capture shows the true NAKs and resends.
A fault lasts until "fault clear", unless --for gives it a length.`,
		Example: `  rocedisk fault revoke localhost --range 1M+64K
  rocedisk fault link localhost --drop 1% --after 2s --for 5s
  rocedisk fault list localhost
  rocedisk fault clear localhost`,
	}
	cmd.AddCommand(revokeCommand(), linkCommand(), midReadCommand(), rekeyCommand(), qpErrorCommand(), listFaultsCommand(), clearFaultsCommand())
	return cmd
}

func listFaultsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list TARGET",
		Short:   "List a region's faults and how often each has struck",
		Example: "  rocedisk fault list localhost",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return callsServer(cmd, func(server remote, _ []string) error {
		faults, err := server.Faults(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return cmdkit.PrintJSON(cmd.OutOrStdout(), faults)
		case len(faults) == 0:
			fmt.Fprintln(cmd.OutOrStdout(), "no faults")
			return nil
		default:
			return printTable(cmd.OutOrStdout(), faultHeader, faultRows(faults))
		}
	})
}

func clearFaultsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clear TARGET [ID]",
		Short: "End a region's faults, or one of them",
		Example: `  rocedisk fault clear localhost
  rocedisk fault clear localhost 2`,
		Args: cmdkit.Operands(1, "TARGET"),
	}
	return callsServer(cmd, func(server remote, args []string) (err error) {
		cleared := make([]api.Fault, 1)
		if len(args) == 0 {
			cleared, err = server.ClearFaults(cmd.Context())
		} else if id, parseErr := strconv.ParseUint(strings.TrimSpace(args[0]), 10, 64); parseErr == nil {
			cleared[0], err = server.ClearFault(cmd.Context(), id)
		} else {
			err = cmdkit.Usagef("%q is not a fault's ID; take one from 'rocedisk fault list', or give none to clear all", args[0])
		}
		if err != nil {
			return err
		}
		for _, fault := range cleared {
			fmt.Fprintf(cmd.OutOrStdout(), "cleared fault %d: %s (hits: %d)\n", fault.ID, cmdkit.OneLine(fault.String()), fault.Hits)
		}
		if len(cleared) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "no faults")
		}
		return nil
	})
}

const faultHeader = "ID REGION STATE HITS FAULT"

func faultRows(faults []api.Fault) (rows [][]string) {
	for _, fault := range faults {
		rows = append(rows, []string{strconv.FormatUint(fault.ID, 10), fault.Region, string(fault.State), strconv.FormatUint(fault.Hits, 10), fault.String()})
	}
	return rows
}
