// The API reference. A token that signed in to the console in this tab works here too.

import { savedToken } from "./api.js";

const reference = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
  onComplete: () => savedToken() && reference.preauthorizeApiKey("token", savedToken()),
});
