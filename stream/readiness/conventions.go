package readiness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Most controllers report in a few common ways, though no standard says so. This file reads those
// conventions. They are guesses, so they can only keep an object in progress. They never fail it.

const (
	// deepestPart is how far below the status a part may be, as in status.parents[0] or status.racks.east.
	deepestPart = 3
	// longestPhase tells a phase from a message, whose words may be about anything.
	longestPhase = 64
)

var (
	phaseFields = setOf("health phase state status")
	// textFields end the name of a field such as errorMessage, and not that of failureDomain.
	textFields = setOf("error message reason")
	// pastFields hold a record or a copy of something else, and not the present state.
	pastFields = setOf("history last latest previous recent spec")
	// newsWords make a good word harmless, as in UpdateAvailable.
	newsWords = setOf("new update updates upgrade upgrades")
)

// A survey is what the conventions make of one object's status.
type survey struct {
	generation int64

	// saysReady is set if its Ready condition is true. The controller has then weighed the
	// signs of work itself, so only clear signs of a fault count.
	saysReady bool

	objection string // the first sign that it is not ready
	approval  string // the first sign that it is
	doubt     string // a weak sign that it is not, which counts only if there is no approval

	// The newest generation that any condition names, or zero.
	newest int64
}

func surveyOf(o fields) survey {
	s := survey{generation: o.count("metadata", "generation")}
	s.saysReady = slices.ContainsFunc(o.list("status", "conditions"), func(c fields) bool {
		return strings.EqualFold(c.text("type"), "Ready") && strings.EqualFold(statusOf(c), "True")
	})
	status, _ := o.value("status").(map[string]any)
	s.readPart("status", status, 0)
	s.readReplicas(o)
	s.readRun(status)
	if s.newest > 0 && s.newest < s.generation && !s.saysReady {
		s.object("its conditions are from generation %d, not %d", s.newest, s.generation)
	}
	if reason := fields(status).text("reason"); reason != "" && !phraseOf(reason).isGood() {
		s.doubt = join("status.reason is set", reason) // as in a pod, which has one only when it is in trouble
	}
	if s.approval == "" {
		s.objection = cmp.Or(s.objection, s.doubt)
	}
	return s
}

// statusOf returns the status of a condition, which a schema may have made a boolean.
func statusOf(c fields) string {
	if value, isBool := c["status"].(bool); isBool {
		return strconv.FormatBool(value)
	}
	return c.text("status")
}

func (s *survey) object(format string, args ...any) {
	if s.objection == "" {
		s.objection = fmt.Sprintf(format, args...)
	}
}

func (s *survey) approve(format string, args ...any) {
	if s.approval == "" {
		s.approval = fmt.Sprintf(format, args...)
	}
}

// readPart reads the status, or an object in it.
func (s *survey) readPart(path string, part fields, depth int) {
	for _, c := range part.list("conditions") {
		s.readCondition(path, c, depth)
	}
	names := slices.Sorted(maps.Keys(part))
	for _, name := range names {
		s.readField(path, part, name, depth)
	}
	if depth == deepestPart {
		return
	}
	for _, name := range names {
		if name == "conditions" || phraseOf(name).has(pastFields) {
			continue
		}
		if nested, ok := part[name].(map[string]any); ok {
			s.readPart(path+"."+name, nested, depth+1)
		}
		for i, nested := range part.list(name) {
			s.readPart(fmt.Sprintf("%s.%s[%d]", path, name, i), nested, depth+1)
		}
	}
}

func (s *survey) readCondition(path string, c fields, depth int) {
	if observed, known := c.number("observedGeneration"); known {
		s.newest = max(s.newest, observed)
		if observed > 0 && observed < s.generation {
			return
		}
	}
	kind, reason, status := phraseOf(c.text("type")), phraseOf(c.text("reason")), statusOf(c)
	if status == "" || kind.has(pastFields) && s.saysReady || c.text("severity") == "Info" {
		return
	}
	text := join(c.text("type")+" is "+status, c.explanation())
	if depth > 0 {
		text = "in " + path + ", " + text
	}

	var objects bool
	switch isTrue := strings.EqualFold(status, "True"); {
	case kind.namesFault():
		objects = isTrue && !reason.isGood()
	case len(kind) == 1 && workWords[kind[0]]:
		// A Deployment's Progressing stays true after a rollout, and turns false after a fault. Many kinds copy that.
		objects = isTrue && !reason.isGood() || reason.namesFault()
	case s.isGoodCondition(kind):
		objects = !isTrue
		if isTrue {
			s.approve("%s", text)
		}
	default:
		objects = !isTrue && reason.namesFault()
		if !isTrue && depth == 0 && !reason.isGood() && !kind.namesWork() {
			s.doubt = cmp.Or(s.doubt, text)
		}
	}
	if objects {
		s.object("%s", text)
	}
}

// isGoodCondition is true of Available and of ResolvedRefs. Unless the object says Ready, it is true of DatabaseReady too.
func (s *survey) isGoodCondition(kind phrase) bool {
	return kind.has(goodWords) && !kind.has(newsWords) && (len(kind) == 1 || !s.saysReady)
}

func (s *survey) readField(path string, part fields, name string, depth int) {
	field := phraseOf(name)
	if field.has(pastFields) {
		return
	}
	switch value := part[name].(type) {
	case string:
		if phaseFields[field.last()] && len(value) <= longestPhase {
			s.readPhase(path+"."+name, value, part)
		} else if depth == 0 && value != "" && field.namesFault() && textFields[field.last()] && !s.saysReady {
			s.object("%s.%s is set: %s", path, name, value)
		}
	case bool:
		if len(field) == 1 && goodWords[name] && !value {
			s.object("%s.%s is false", path, name)
		} else if len(field) == 1 && goodWords[name] {
			s.approve("%s.%s is true", path, name)
		}
	default:
		s.readCount(path, part, name)
	}
}

func (s *survey) readPhase(path, value string, part fields) {
	switch phase := phraseOf(value); {
	case phase.namesFault(), phase.namesWork() && !s.saysReady:
		s.object("%s", join(path+" is "+value, part.text("reason"), part.text("message")))
	case phase.isGood():
		s.approve("%s is %s", path, value)
	}
}

// readCount compares a count such as readyMembers with its total, members or desiredMembers.
func (s *survey) readCount(path string, part fields, name string) {
	things, isCount := strings.CutPrefix(name, "ready")
	ready, isNumber := part.number(name)
	if !isCount || !isNumber || things == "" || s.saysReady {
		return
	}
	for _, total := range []string{"desired" + things, strings.ToLower(things[:1]) + things[1:]} {
		if wanted := part.count(total); ready < wanted {
			s.object("in %s, %d of %d %s are ready", path, ready, wanted, strings.ToLower(things))
		}
	}
}

// readReplicas compares the counts of a kind that resembles a Deployment or a DaemonSet.
func (s *survey) readReplicas(o fields) {
	wanted, isSet := o.number("spec", "replicas")
	counts := []string{"readyReplicas", "availableReplicas", "updatedReplicas"}
	if !isSet {
		wanted = o.count("status", "desiredNumberScheduled")
		counts = []string{"numberReady", "numberAvailable", "updatedNumberScheduled"}
	}
	// The API leaves a zero out. So a kind that counts updated replicas, and no ready ones, has none.
	status, _ := o.value("status").(map[string]any)
	countsReady := slices.ContainsFunc(slices.Collect(maps.Keys(status)), func(name string) bool { return phraseOf(name).has(goodWords) })
	if wanted > 0 && status[counts[2]] != nil && !countsReady && !s.saysReady {
		s.object("0 of %d replicas are ready", wanted)
	}
	if keepsOldReplicas(o) {
		counts = counts[:2]
	}
	for _, name := range counts {
		if n, isKnown := o.number("status", name); isKnown && n < wanted {
			s.object("status.%s is %d of %d", name, n, wanted)
		} else if isKnown {
			s.approve("status.%s is %d of %d", name, n, wanted)
		}
	}
}

func keepsOldReplicas(o fields) bool {
	return updatesOnDelete(o) || o.count("spec", "updateStrategy", "partition")+o.count("spec", "updateStrategy", "rollingUpdate", "partition") > 0
}

// readRun is for a kind that resembles a Job. For it, Running is not the goal.
func (s *survey) readRun(status fields) {
	hasStarted := status["startTime"] != nil || status["startedAt"] != nil || status["startTimestamp"] != nil
	for _, name := range []string{"phase", "state"} {
		if hasStarted && !s.saysReady && strings.EqualFold(status.text(name), "Running") {
			s.object("it has started, and status.%s is still %s", name, status.text(name))
		}
	}
}
