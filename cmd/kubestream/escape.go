package main

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// isControl reports whether r could move the cursor, start an escape sequence, break a line or reorder one.
func isControl(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape makes text safe for one line of a terminal.
func escape(text string) string {
	var safe strings.Builder
	for _, r := range text { // which turns a stray byte into U+FFFD
		if isControl(r) {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// shorten cuts text to at most width characters.
func shorten(text string, width int) string {
	if utf8.RuneCountInString(text) <= width {
		return text
	}
	return string([]rune(text)[:width-1]) + "…"
}

func newLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey: "time", EncodeTime: zapcore.TimeEncoderOfLayout(clockLayout),
		MessageKey: "message", EncodeDuration: zapcore.StringDurationEncoder, ConsoleSeparator: "  ",
	})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(lineEscaper{w}), level))
}

// A lineEscaper escapes control characters. Each Write must be one whole line.
type lineEscaper struct{ io.Writer }

func (w lineEscaper) Write(line []byte) (int, error) {
	_, err := io.WriteString(w.Writer, escape(strings.TrimSuffix(string(line), "\n"))+"\n")
	return len(line), err
}
