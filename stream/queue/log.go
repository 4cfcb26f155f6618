package queue

import (
	"log"
	"math/bits"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// standardLogger returns a logger that writes through package log, which adds the time.
func standardLogger() *zap.Logger {
	format := zap.NewDevelopmentEncoderConfig()
	format.TimeKey = zapcore.OmitKey
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(format), zapcore.AddSync(logWriter{}), zap.InfoLevel))
}

type logWriter struct{}

func (logWriter) Write(line []byte) (int, error) {
	log.Print(string(line))
	return len(line), nil
}

// worthLogging picks the 1st, 2nd, 4th, 8th and so on of a key's failures in a row, and then
// every 64th. With the default delays, that comes to about one line an hour.
func worthLogging(failures int) bool {
	return bits.OnesCount(uint(failures)) == 1 || failures%64 == 0
}
