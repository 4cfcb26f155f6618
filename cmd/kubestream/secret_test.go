package main

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubestream/kubestream/test/rig/must"
)

func appliedSecret(name, password string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "prod", Name: name, UID: types.UID(name), Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: password}},
		Data:       map[string][]byte{"password": []byte(password), "user": []byte("administrator")},
	}
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func wantNoValuesIn(t *testing.T, file string, values ...string) {
	t.Helper()
	data, err := os.ReadFile(file)
	must.OK(t, err)
	for _, value := range values {
		if strings.Contains(string(data), value) || strings.Contains(string(data), inBase64(value)) {
			t.Errorf("the checkpoint has %q:\n%s", value, data)
		}
	}
}

func TestACheckpointOfSecretsHasOnlyDigestsOfTheirValues(t *testing.T) {
	t.Parallel()
	c, file := newCluster(t), filepath.Join(t.TempDir(), "state")
	args := "watch secrets --checkpoint " + file
	c.put(appliedSecret("changed", "hunter2"), appliedSecret("gone", "hunter3"), appliedSecret("same", "hunter4"))
	first := c.start(args+" -o json").await("SYNCED", 1).stop()
	contains(t, first.out.String(), inBase64("hunter2"), inBase64("hunter4"))

	c.put(appliedSecret("changed", "hunter5"))
	c.remove(appliedSecret("gone", ""))
	second := c.start(args+" -o json").await("SYNCED", 1).stop()
	second.printed("DELETED gone missed+, MODIFIED changed+, SYNCED")
	contains(t, second.out.String(), inBase64("hunter5"))

	c.put(appliedSecret("same", "hunter6"))
	if text := c.start(args).await("SYNCED", 1).stop().out.String(); !strings.Contains(text, "data.password") || strings.Contains(text, "data.user") {
		t.Errorf("only the password has changed, but the output is:\n%s", text)
	}
	wantNoValuesIn(t, file, "hunter2", "hunter3", "hunter4", "hunter5", "hunter6", "administrator")
}

func TestAnEarlierCheckpointOfSecretsLosesItsValues(t *testing.T) {
	t.Parallel()
	c, file := newCluster(t), filepath.Join(t.TempDir(), "state")
	c.put(appliedSecret("same", "hunter2"))
	line, _, _ := strings.Cut(c.start("watch secrets -o json").await("SYNCED", 1).stop().out.String(), "\n")
	var printed struct{ Object json.RawMessage }
	must.OK(t, json.Unmarshal([]byte(line), &printed))
	body := fmt.Sprintf(`{"type":"map[string]interface {}","label":"secrets -n prod","origins":[{"cursor":"1","objects":[`+
		`{"namespace":"prod","name":"same","uid":"same","state":%s}]}]}`+"\n", printed.Object)
	must.OK(t, os.WriteFile(file, fmt.Appendf(nil, "kubestream-checkpoint 1 %x\n%s", sha256.Sum256([]byte(body)), body), 0o600))

	c.start("watch secrets -o json --checkpoint "+file).await("SYNCED", 1).stop().printed("SYNCED")
	wantNoValuesIn(t, file, "hunter2", "administrator")
}

func TestTheDigestsOfASecretDependOnAKeyThatTheCheckpointLacks(t *testing.T) {
	c, file := newCluster(t), filepath.Join(t.TempDir(), "state")
	c.put(appliedSecret("same", "hunter2"), configMap("plain", "1"))
	args := "watch secrets,cm -o json --checkpoint " + file
	digests := func(key string) []string {
		t.Setenv("XDG_CONFIG_HOME", key)
		t.Setenv("AppData", key)
		t.Setenv("HOME", key)
		out := c.start(args).await(`"synced":true`, 1).stop().out.String()
		if strings.Contains(out, "MODIFIED") || strings.Contains(out, concealedKind) {
			t.Errorf("got %s", out)
		}
		wantNoValuesIn(t, file, "hunter2", string(loadDigestKey()))
		return regexp.MustCompile(`sha256:[0-9a-f]+`).FindAllString(string(must.Get(os.ReadFile(file))), -1)
	}
	first, second := digests(t.TempDir()), digests(t.TempDir())
	if len(first) == 0 || slices.Contains(first, second[len(second)-1]) {
		t.Errorf("two keys give the digests %q and %q", first, second)
	}
}
