package kubestream

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// LoggerFromSlog returns a logger, for the Logger field of any options, that writes
// to log. If log is nil, it writes to the default logger of package slog.
func LoggerFromSlog(log *slog.Logger) *zap.Logger {
	if log == nil {
		log = slog.Default()
	}
	return zap.New(slogCore{log.Handler()}, zap.AddCaller())
}

// LoggerFromLogr is [LoggerFromSlog] for the logger of controller-runtime or klog.
// Since logr has no warnings, they are logged at V(0). Debug messages are at V(4).
func LoggerFromLogr(log logr.Logger) *zap.Logger {
	return LoggerFromSlog(slog.New(logr.ToSlogHandler(log)))
}

type slogCore struct{ handler slog.Handler }

func (c slogCore) Enabled(level zapcore.Level) bool {
	return c.handler.Enabled(context.Background(), slogLevel(level))
}

func (c slogCore) With(fields []zapcore.Field) zapcore.Core {
	return slogCore{c.handler.WithAttrs(slogAttrs(fields))}
}

func (c slogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c slogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	// zap has the address of the call, and slog wants the return address that follows it.
	record := slog.NewRecord(entry.Time, slogLevel(entry.Level), entry.Message, entry.Caller.PC+1)
	if entry.LoggerName != "" {
		record.AddAttrs(slog.String("logger", entry.LoggerName))
	}
	record.AddAttrs(slogAttrs(fields)...)
	return c.handler.Handle(context.Background(), record)
}

func (slogCore) Sync() error { return nil }

// slogLevel relies on both packages having Info at zero. The levels of slog are four apart.
func slogLevel(level zapcore.Level) slog.Level { return 4 * slog.Level(min(level, zapcore.ErrorLevel)) }

func slogAttrs(fields []zapcore.Field) []slog.Attr {
	attrs := make([]slog.Attr, 0, len(fields))
	for _, field := range fields {
		encoded := zapcore.NewMapObjectEncoder() // one for each field, to keep their order
		field.AddTo(encoded)
		for key, value := range encoded.Fields {
			attrs = append(attrs, slog.Any(key, value))
		}
	}
	return attrs
}
