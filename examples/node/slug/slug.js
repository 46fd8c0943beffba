"use strict";

/** Turn a title into the last part of a URL. */
function slug(title) {
  const plain = title.normalize("NFKD").replace(/\p{Mark}/gu, "");
  const words = plain.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  return words.join("-");
}

module.exports = { slug };
