// Package derive joins several streams into one.
//
// You write a plain function from one object to its result, and read other inputs
// inside it. The stage records what each call has read, and calls the function again
// when any of that changes. The results are an ordinary [stream.Pipeline].
//
//   - [From] makes an input of a pipeline, and [NewIndex] finds its objects by a value.
//   - [OnDemand] makes an input that watches single objects, only while they are read.
//   - [Map], [FlatMap] and [Group] call your function for the objects of one input,
//     which is called the main input.
//
// # Rules
//
//   - At the end of each batch, the results are your function applied to the latest
//     settled view of every input. An input that is read in several places runs once.
//     It starts at its first read, so a chain of reads lists one input after another.
//   - A change calls the function only for the results that have read it. Reading an
//     absent object or an empty lookup counts too. An equal result causes no event.
//   - A result that reads an input that has not listed yet is held back, and its previous
//     state stands. The first Synced comes when no result is held back.
//   - An input that is a merge counts as listed once it is [stream.Health.Usable]. A result that needs
//     one of its other members is held back, but does not delay the first Synced. An index goes on
//     without such members. [stream.Health.For] says whether a result may depend on a broken member.
//   - If an on-demand input fails before its first list, only the calls that read it get
//     the error. Any other input that is stale makes the results stale.
//
// # Your functions
//
// The functions of one run are called one at a time, and nothing changes during a call.
// They must not block, and must not change the objects that they read. A result must
// depend only on the arguments and on what the call reads through its [Context]. A
// function may be called at any time and its result discarded, so it must have no side
// effects. It runs on a goroutine of the library, so a panic in it ends the process.
//
// # Cursors
//
// The results have the cursor of the main input. It means that they reflect every change of
// that input up to the cursor, so it stands still while a result is held back. It says nothing
// about the other inputs. All markers have the empty origin, so the cursors of a merge are lost.
package derive
