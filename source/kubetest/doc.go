// Package kubetest is an in-process Kubernetes API server that fails on request.
//
// Clients read and write over HTTPS, as they would with a cluster: JSON and
// protobuf, discovery, selectors, paging, exact lists, streaming lists, bookmarks
// and metadata only. Requests are validated as kube-apiserver validates them.
// A test can also set any state directly, with [Server.Put] and [Server.Delete].
//
// # Writes
//
// Clients can create, update, patch and delete, also as a dry run, and write /status.
// Patches are JSON, merge, strategic or server-side apply. Conflicts, preconditions,
// generateName, generations, finalizers, eviction and the grace period of pods work as
// on a real server, and a write that changes nothing gives no event.
//
// Apply uses the real server's field manager. An object has managed fields from its
// first apply on, and what was written before belongs to "before-first-apply". The lists
// of a custom resource are atomic, unless its Go type has patchMergeKey tags for them.
//
// Only an object's metadata is validated. There are no defaults, admission or garbage
// collection, and namespaces need not exist. A propagation policy is ignored, and an
// update never creates. Other subresources, such as /scale, get 501. So does an eviction
// in a namespace that has a PodDisruptionBudget.
//
// # Faults
//
// [Server.Inject] makes some requests fail. Other methods act on the network or
// on the store as a whole:
//
//	a conflict                   Inject(Fault{Code: 409, Verb: Update, Times: 1})
//	a write without an answer    Inject(Fault{Effect: LoseResponse, Times: 1})
//	a view without new writes    Inject(Fault{Effect: Lag})
//	close the open watches       Inject(Fault{Effect: End, Scope: OpenRequests})
//	close every watch at once    Inject(Fault{Effect: End, Verb: Watch})
//	cut inside the third frame   Inject(Fault{Effect: Abort, After: 2, MidFrame: true})
//	no headers                   Inject(Fault{Effect: Hang})
//	silence, pings answered      Inject(Fault{Effect: Stall, Scope: OpenConnections})
//	silence, pings unanswered    BlackHole()
//	a lost connection            Disconnect()
//	throttle three requests      Inject(Fault{Code: 429, RetryAfter: time.Second, Times: 3})
//	forbid one namespace         Inject(Fault{Code: 403, Namespace: "prod"})
//	a revoked token              SetToken("new")
//	410 as the HTTP status       Inject(Fault{Code: 410, Verb: Watch})
//	410 as an event              Inject(Fault{Effect: ErrorEvent, Code: 410})
//	pages that go round          Inject(Fault{Effect: LoopPages})
//	lose events                  Inject(Fault{Effect: Drop})
//	a lagging replica            Inject(Fault{Effect: Lag, Behind: 5})
//	a replica without etcd       Inject(Fault{Effect: LoseStore, Scope: OpenConnections})
//	a server that is booting     Inject(Fault{Effect: Boot})
//	a proxy's read timeout       Inject(Fault{Effect: CutIdle, Duration: time.Minute})
//	a proxy's overall timeout    Inject(Fault{Effect: CutAfter, Duration: time.Minute})
//	a proxy that buffers         Inject(Fault{Effect: Buffer}), or HoldHeaders
//	a slow link                  Inject(Fault{Effect: Slow, BytesPerSecond: 60_000})
//	restart                      Down(), Expire(), Up()
//	compaction                   Compact()
//	restore from a backup        Rewind(version), or RewindQuietly(version)
//	a CRD that is removed        Uninstall(resource)
//	an undecodable object        PutCorrupt(pod, "status.phase")
//
// # The store and the watch cache
//
// Like a real server, this one has a store and a watch cache. They disagree after
// [Drop] or [Server.RewindQuietly], until the server restarts. The cache serves
// watches and nearly all lists, consistent and exact ones included. The store serves
// writes, a get without a version, a list at a version older than the cache, and a list
// of one name in one namespace that is exact, or has both a version and a limit.
//
// # Simulated time
//
// With [Options.InMemory] the server uses no sockets, so it runs inside a
// testing/synctest bubble. Create and close it inside the bubble, and keep the
// Dial field of its configuration.
//
// An informer's default watch error handler paces itself by a global clock, and can
// sleep for years in a bubble. Replace it with SetWatchErrorHandler. With client-go
// v0.34, also give the informer a resync period, or simulated time stands still.
package kubetest
