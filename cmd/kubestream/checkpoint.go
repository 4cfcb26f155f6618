package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubestream/kubestream/dedup/checkpoint"
	"github.com/kubestream/kubestream/stream"
)

// deliveryFlags say where the changes go, and how a later run goes on.
type deliveryFlags struct {
	checkpoint string
	fromNow    bool
	exec       string
	execArgs   []string
}

func (f *deliveryFlags) bindDelivery(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.checkpoint, "checkpoint", "", "save the view in `FILE`, and print only what has changed since the last run")
	flags.BoolVar(&f.fromNow, "from-now", false, "leave out the objects that exist when the --checkpoint is first used")
	flags.StringVar(&f.exec, "exec", "", "run `PROGRAM` for each change, with its JSON line as input, until it succeeds; its arguments follow --")
}

// parseDelivery checks the flags, and returns the arguments that are not the program's.
func (f *deliveryFlags) parseDelivery(cmd *cobra.Command, args []string, view *viewFlags) ([]string, error) {
	switch {
	case f.checkpoint == "" && cmd.Flags().Changed("checkpoint"):
		return nil, usagef("--checkpoint needs the name of a file")
	case f.checkpoint == "" && f.fromNow:
		return nil, usagef("--from-now needs --checkpoint")
	case !cmd.Flags().Changed("exec"):
		return args, nil
	case view.fullDiff || cmd.Flags().Changed("output") && view.output != "json":
		return nil, usagef("--exec always gives JSON to the program: leave out -o and --diff")
	}
	view.output = "json"
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, f.execArgs = args[:dash], args[dash:]
	}
	return args, checkProgram(f.exec)
}

// newCheckpoint returns nil without --checkpoint.
func newCheckpoint[T any](f *watchFlags, t *target) *checkpoint.Checkpoint[T] {
	if f.checkpoint == "" {
		return nil
	}
	return checkpoint.New(checkpoint.File(f.checkpoint), checkpoint.Options[T]{
		ChangesOnly: true, FromNow: f.fromNow, Label: f.label(t),
		WholeBatches: f.exec == "", // the printers hold lines back until their batch ends
	})
}

var errOutputClosed = errors.New("the output was closed, so the latest changes were not saved as printed; " +
	"earlier lines that its reader had not handled are lost: use --exec to have each change acknowledged")

// deliver runs a pipeline, with its checkpoint if there is one.
func deliver[T any](ctx context.Context, saved *checkpoint.Checkpoint[T], events stream.Pipeline[T], handle func(stream.Event[T]) error) error {
	if saved == nil {
		return events.Each(ctx, handle)
	}
	events, handle = throughVault(events, handle)
	err := saved.Run(ctx, events, handle)
	if isClosedPipe(err) {
		return errOutputClosed
	}
	return err
}

// Is keeps a checkpoint from saving once the output has failed. The lines in its buffer may never be read.
func (outputError) Is(target error) bool { return target == checkpoint.ErrNotDelivered }
