import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/**", "integrations/wordpress/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/external/apps/{careless,graphql}/*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["tests/external/apps/{careless/next,next}/**/*.{js,jsx,mjs}"],
    languageOptions: { globals: globals.node, parserOptions: { ecmaFeatures: { jsx: true } } },
  },
];
