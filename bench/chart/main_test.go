package main

import (
	"slices"
	"strings"
	"testing"
)

const output = `cpu: any
BenchmarkReplay/pods=15000/job=churn/client=informer-2    1  188021 cpu-ns/event
BenchmarkReplay/pods=15000/job=churn/client=kubestream-2  1  19833 cpu-ns/event  0.1055 cpu/informer
BenchmarkReplay/pods=150000/job=churn/client=kubestream-2 1  19833 cpu-ns/event  0.2 cpu/informer
BenchmarkReplay/pods=15000/job=churn/client=kubestream-2  1  0.09 cpu/informer
BenchmarkReplay/pods=15000/job=churn/client=kubestream-2  1  0.14 cpu/informer
BenchmarkReplay/pods=15000/job=store/client=trimmed-2  1  0.9 cpu/informer
BenchmarkReplay/pods=15000/job=store/client=kubestream-whole-2  1  0.3 cpu/informer  0.33 cpu/trimmed
BenchmarkOperator/pods=15000/job=six-fields/client=kubestream-2  1  0.2 cpu/stock
BenchmarkReal/job=sync/client=floor  1  0.125 cpu/informer
BenchmarkReal/job=sync/client=floor  1  0.375 cpu/informer
`

func TestTheChartShowsTheMedianSharesOfTheDefaultSize(t *testing.T) {
	bars, err := parse(strings.NewReader(output))
	want := []bar{
		{"Churn", "kubestream", 0.1055},
		{"A store with one index", "trimmed", 0.9},
		{"A store with one index", "kubestream-whole", 0.3},
		{"controller-runtime, six fields", "kubestream", 0.2},
		{"First sync, real server", "floor", 0.25},
	}
	if err != nil || !slices.Equal(bars, want) {
		t.Fatalf("got %v, %v", bars, err)
	}
	if chart := draw(bars); !strings.Contains(chart, "11% kubestream") || strings.Contains(chart, "%!") {
		t.Error(chart)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(output)
	f.Fuzz(func(t *testing.T, text string) {
		if bars, err := parse(strings.NewReader(text)); err == nil && len(bars) == 0 {
			t.Error("neither bars nor an error")
		}
	})
}
