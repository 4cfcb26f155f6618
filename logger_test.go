package kubestream_test

import (
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"go.uber.org/zap"

	"github.com/kubestream/kubestream"
)

func TestSlogGetsLevelsFieldsAndTheCaller(t *testing.T) {
	var out strings.Builder
	log := kubestream.LoggerFromSlog(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{AddSource: true})))
	log.Debug("hidden")
	log.Named("pods").With(zap.Int("try", 2)).Warn("lost", zap.Error(errors.New("refused")), zap.Duration("wait", time.Second), zap.Error(nil))
	want := `^time=\S+ level=WARN source=.*logger_test.go:\d+"? msg=lost try=2 logger=pods error=refused wait=1s\n$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("got %q, want %s", out.String(), want)
	}
}

func TestLogrGetsWarningsButNoDebugMessages(t *testing.T) {
	var got []string
	log := kubestream.LoggerFromLogr(funcr.New(func(_, line string) { got = append(got, line) }, funcr.Options{}))
	log.Debug("hidden")
	log.Warn("lost", zap.String("what", "pods"))
	if len(got) != 1 || !strings.HasSuffix(got[0], `"msg"="lost" "what"="pods"`) {
		t.Errorf("got %q", got)
	}
	kubestream.LoggerFromLogr(logr.Logger{}).Error("the zero logger discards this")
}
