// Package e2e holds the tests of whole pipelines, against kubetest in simulated time and
// against a real API server. Several faults live between two stages that are each correct.
package e2e
