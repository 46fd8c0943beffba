"use strict";

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { slug } = require("../slug.js");

test("joins words with hyphens", () => {
  assert.equal(slug("Hello,  World!"), "hello-world");
});

test("folds accents", () => {
  assert.equal(slug("Crème brûlée"), "creme-brulee");
});

test("gives nothing for a title with no words", () => {
  assert.equal(slug("?!"), "");
});
