package readiness

import (
	"slices"
	"strings"
	"unicode"
)

// The words that controllers use in the types and reasons of conditions, and in fields such as phase.
var (
	goodWords = setOf(`accepted admitted applied approved attached available bound configured connected deployed established
		healthy initialized installed programmed provisioned ready reconciled registered resolved succeeded successful synced valid`)

	// doneWords are good in a phase or a reason. As the type of a condition, they are often false on a healthy object.
	doneWords = setOf(`active complete completed created enabled exists green ok operational running success`)

	faultWords = setOf(`aborted backoff blocked broken canceled cancelled conflict conflicted crash crashed critical degraded denied
		disconnected err error errored errors exceeded expired fail failed failing failure failures forbidden inconclusive insufficient invalid lost
		misconfigured missing offline red refused rejected stalled stuck timedout timeout unauthorized unavailable unhealthy unreachable
		unready unresolved unschedulable`)

	workWords = setOf(`creating deleting deploying initializing installing paused pending progressing provisioning reconciling
		restarting starting suspended terminating updating upgrading waiting`)

	// doubtWords keep a phase from being good. In a condition they are harmless.
	doubtWords = setOf(`init initial new progress queued requested stopped submitted unknown warn warning yellow`)

	// steadyWords end in "ing", but name no work that will end.
	steadyWords = setOf(`existing listening monitoring passing polling replicating running serving streaming watching working`)
)

type wordSet map[string]bool

func setOf(text string) wordSet {
	set := wordSet{}
	for word := range strings.FieldsSeq(text) {
		set[word] = true
	}
	return set
}

// A phrase is a text in lower case, split at spaces, at punctuation and at the humps of camel case.
type phrase []string

func phraseOf(text string) (words phrase) {
	start, previous := -1, ' '
	for i, r := range text + " " {
		isHump := unicode.IsUpper(r) && unicode.IsLower(previous) || startsAfterAcronym(text, i)
		if start >= 0 && (isHump || !unicode.IsLetter(r)) {
			words = append(words, strings.ToLower(text[start:i]))
			start = -1
		}
		if start < 0 && unicode.IsLetter(r) {
			start = i
		}
		previous = r
	}
	return words
}

// startsAfterAcronym is true of the R in "DNSReady".
func startsAfterAcronym(text string, i int) bool {
	return i+1 < len(text) && unicode.IsUpper(rune(text[i])) && unicode.IsLower(rune(text[i+1]))
}

func (p phrase) last() string {
	if len(p) == 0 {
		return ""
	}
	return p[len(p)-1]
}

func (p phrase) has(set wordSet) bool {
	return slices.ContainsFunc(p, func(word string) bool { return set[word] })
}

func (p phrase) isGood() bool { return (p.has(goodWords) || p.has(doneWords)) && !p.namesFault() }

// namesFault is true of "UpdateFailed", "NotReady" and "OutOfSync", and false of "NoErrors" and "NotConfigured".
func (p phrase) namesFault() bool {
	isNegated := false
	for i, word := range p {
		switch {
		case word == "no", word == "not", word == "non", word == "without":
			isNegated = true
		case faultWords[word]:
			return !isNegated
		case isNegated && (word == "found" && p[i-1] == "not" || goodWords[word] && word != "configured"):
			return true
		case word == "out" && i+1 < len(p) && (p[i+1] == "of" || i > 0 && p[i-1] == "timed"):
			return true
		}
	}
	return false
}

// namesWork is for a phase. It is true of "Pending" and "RollingUpgrade", and false of "Running" and "ProvisioningSucceeded".
func (p phrase) namesWork() bool {
	if (goodWords[p.last()] || doneWords[p.last()]) && p[0] != "waiting" {
		return false
	}
	isUnderway := func(word string) bool {
		return len(word) > len("ring") && strings.HasSuffix(word, "ing") && !steadyWords[word]
	}
	return p.has(workWords) || p.has(doubtWords) || slices.ContainsFunc(p, isUnderway)
}
