// Package bench compares kubestream with client-go's informer. It exports
// nothing; docs/performance.md gives the method and the figures.
//
//	go test -run '^$' -bench Replay -benchtime 1x ./bench           every job, with 15,000 pods
//	go test -run '^$' -bench Replay//job=store ./bench -pods 1500   one job, quickly
//	go test -run '^$' -bench Replay -benchtime 1x ./bench -status   the same, if every update changes the status
//	go test -run '^$' -bench Scaling -benchtime 1x ./bench -large   150,000 pods beside 15,000
//	go test -run '^$' -bench Operator -benchtime 1x ./bench         a reconciler on ctrlcache and on the stock cache
//	go test -run '^$' -bench Process -benchtime 1x ./bench          small programs, each as a whole process
//	go test -run '^$' -bench 'Recovery$' -benchtime 1x ./bench      every fault, in simulated time
//	go test -run '^$' -bench Wait -benchtime 10x ./bench            a wait for 500 objects, beside kstatus
//	go test -run '^$' -bench Real ./bench -real                     against a real API server, from KUBEBUILDER_ASSETS
//	go test -run '^$' -bench RealOutage ./bench -outage             a real server, down for a minute
package bench
