import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["target/", "dist/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
  {
    files: ["ui/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({
          property,
          message: "Names are untrusted: build nodes with dom.js.",
        })),
      ],
    },
  },
  { ignores: ["ui/**"], languageOptions: { globals: globals.node } },
  // These also hold functions that run inside the page.
  { files: ["tests/browser/**"], languageOptions: { globals: globals.browser } },
];
