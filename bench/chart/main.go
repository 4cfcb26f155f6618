// Command chart draws the CPU figures of the benchmarks as an SVG:
//
//	go test -bench 'Replay|Operator' ./bench -pods 15000 | go run ./bench/chart > docs/cpu.svg
package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// result matches a line with a share of the CPU of the informer or of controller-runtime's stock cache.
// It takes the benchmark, the job, the client and the share.
var result = regexp.MustCompile(`^Benchmark(\w+)/(?:pods=15000/)?job=([\w-]+)/client=([a-z-]*[a-z]).*\s([\d.]+) cpu/(?:informer|stock)`)

var (
	titles = map[string]string{
		"Replay/sync":         "First sync",
		"Replay/churn":        "Churn",
		"Replay/store":        "A store with one index",
		"Replay/trickle":      "One update a millisecond",
		"Replay/relist":       "Relist, 1% changed",
		"Replay/subscribers":  "100 subscribers",
		"Replay/custom":       "Custom resource, unstructured",
		"Replay/typed":        "Custom resource, typed",
		"Operator/whole":      "controller-runtime, whole pods",
		"Operator/six-fields": "controller-runtime, six fields",
		"Real/sync":           "First sync, real server",
	}
	labels = map[string]string{
		"kubestream-only":  "kubestream, a few fields in a Pod",
		"kubestream-whole": "kubestream, whole objects",
		"kubestream-omit":  "kubestream, whole but for managedFields",
		"trimmed":          "trimmed informer",
		"floor":            "receiving alone, client-go's transport",
		"floor-tuned":      "receiving alone, our transport",
	}
	colours = map[string]string{
		"kubestream": "#1565c0", "kubestream-only": "#1565c0", "kubestream-whole": "#64a5ea", "kubestream-omit": "#64a5ea", "trimmed": "#d98324",
	}
)

type bar struct {
	job, client string
	share       float64
}

func main() {
	bars, err := parse(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(draw(bars))
}

// parse gives each job and client the median of its results.
func parse(output io.Reader) ([]bar, error) {
	var bars []bar
	shares := map[bar][]float64{}
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		match := result.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		share, err := strconv.ParseFloat(match[4], 64)
		if err != nil {
			return nil, err
		}
		job := match[1] + "/" + match[2]
		key := bar{job: cmp.Or(titles[job], job), client: match[3]}
		shares[key] = append(shares[key], share)
		if len(shares[key]) == 1 {
			bars = append(bars, key)
		}
	}
	for i, key := range bars {
		sorted := slices.Sorted(slices.Values(shares[key]))
		bars[i].share = sorted[(len(sorted)-1)/2]/2 + sorted[len(sorted)/2]/2
	}
	if lines.Err() == nil && len(bars) == 0 {
		return nil, errors.New("the input has no cpu/informer figures")
	}
	return bars, lines.Err()
}

func draw(bars []bar) string {
	const left, full, row, gap, top = 200.0, 380.0, 18.0, 12.0, 44.0
	var body strings.Builder
	y := top
	for i, b := range bars {
		if i == 0 || b.job != bars[i-1].job {
			y += gap
			fmt.Fprintf(&body, `<text x="%g" y="%g" text-anchor="end">%s</text>`+"\n", left-8, y+12, html.EscapeString(b.job))
		}
		width := min(b.share, 1.4) * full
		fmt.Fprintf(&body, `<rect x="%g" y="%g" width="%.1f" height="%g" fill="%s"/>`, left, y, width, row-3, cmp.Or(colours[b.client], "#9e9e9e"))
		fmt.Fprintf(&body, `<text x="%.1f" y="%g">%.0f%% %s</text>`+"\n", left+width+6, y+12, 100*b.share, cmp.Or(labels[b.client], b.client))
		y += row
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="870" height="%g" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%g" y="22" font-size="15" font-weight="bold">CPU per event, as a share of the informer's</text>
<path d="M%g %gV%g" stroke="#bbb" stroke-dasharray="4"/><text x="%[3]g" y="%[6]g" text-anchor="middle">informer</text>
%s</svg>
`, y+gap, left, left+full, top, y, top-4, body.String())
}
