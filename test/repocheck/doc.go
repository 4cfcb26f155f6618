// Package repocheck has only tests, and they check the repository as a whole: that the public
// API is the one listed under api/, that every break has an upgrade step, that imports follow the
// layout, that every public package is documented, and that the manual's code and links are real.
package repocheck
