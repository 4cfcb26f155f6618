// Package bench compares kubestream with client-go's informer. It exports
// nothing; docs/performance.md gives the method and the figures.
//
// A unit such as cpu/informer is a share of that peer in the same run.
//
//	go test -bench . ./bench                       everything that needs no real server, at a small size
//	go test -bench Kinds ./bench                   a store of whole objects, for twelve kinds
//	go test -bench Replay ./bench -pods 15000      every job on pods, at the size of the manual's figures
//	go test -bench Replay//job=store ./bench       one job
//	go test -bench Replay ./bench -status          every job, if each update changes the status
//	go test -bench Scaling ./bench -large          ten times the size, beside the usual one
//	go test -bench 'Operator|Bridges' ./bench      programs on the bridges, and on stock
//	go test -bench Process ./bench                 small programs, each as a whole process
//	go test -bench 'Recovery$' ./bench -fleets     every fault, in simulated time
//	go test -bench Wait -benchtime 10x ./bench     a wait for 500 objects, beside kstatus
//	go test -bench Real ./bench -real              against a real API server, from KUBEBUILDER_ASSETS
//	go test -bench RealOutage ./bench -outage      a real server, down for a minute
package bench
