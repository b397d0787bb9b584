package cli

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
	"github.com/rocedisk/rocedisk/server/api"
)

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events TARGET",
		Short: "Show why a server refused requests",
		Long: `Events prints a server's recent events, oldest first: queue pair errors with
their causes, attaches, detaches and faults. They are those of every region,
or only of the one that TARGET spells out.`,
		Example: `  rocedisk events localhost
  rocedisk events localhost --follow --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object per line")
	follow := cmd.Flags().BoolP("follow", "f", false, "keep printing events as they happen")
	return callsServer(cmd, func(server remote, _ []string) error {
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		show := func(event api.Event) error {
			if *asJSON {
				return json.NewEncoder(out).Encode(event)
			}
			_, err := fmt.Fprintln(out, formatEvent(event))
			return err
		}
		filter := api.EventFilter{Region: server.named}
		if *follow {
			if err := server.FollowEvents(ctx, filter, show); ctx.Err() == nil {
				return err
			}
			return nil
		}
		events, err := server.Events(ctx, filter)
		for _, event := range events {
			if err := show(event); err != nil {
				return err
			}
		}
		return err
	})
}

func formatEvent(event api.Event) string {
	line := fmt.Sprintf("%s %-14s %s", event.Time.Local().Format("2006-01-02 15:04:05.000"), event.Type, event.Region)
	if event.Client != "" {
		line += " client " + event.Client
	}
	if event.QPN != 0 {
		line += fmt.Sprintf(" qp %#06x", event.QPN)
	}
	line += ": " + event.Cause
	switch {
	case event.Opcode == "":
	case event.Type == api.EventCommandError: // a Send has no key
		line += fmt.Sprintf(" (%s range %d+%d)", event.Opcode, event.Offset, event.Length)
	default:
		line += fmt.Sprintf(" (%s psn %d rkey %#08x range %d+%d)", event.Opcode, event.PSN, event.RKey, event.Offset, event.Length)
	}
	return cmdkit.OneLine(line)
}
