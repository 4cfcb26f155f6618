// Package bench compares kubestream with client-go's informer. It exports
// nothing; docs/performance.md gives the method and the figures.
//
//	go test -run '^$' -bench . ./bench          15,000 pods, a few minutes
//	go test -run '^$' -bench . ./bench -large -timeout 0   also 150,000 pods; needs 20 GB of memory
//	go test -run '^$' -bench Real ./bench -real against a real API server, from KUBEBUILDER_ASSETS
//	go test -run '^$' -bench RealOutage ./bench -outage   a real server, down for a minute
package bench
