#!/usr/bin/env node
// kubectl runs a program of this name for `kubectl holdfast`, which is `holdfast fleet` with or without that word.
if (process.argv[2] !== 'fleet') process.argv.splice(2, 0, 'fleet');
require('../cli/bundle.cjs');
