// Prints, as JSON, the headers that a vendor's own library puts on a webhook delivery.
// Usage: node sign.js PROVIDER SECRET PATH MILLISECONDS BODY

import { argv, stdout } from "node:process";

const [provider, secret, path, milliseconds, body] = argv.slice(2);
const time = Number(milliseconds);

const signers = {
  async contentful() {
    const { signRequest } = await import("@contentful/node-apps-toolkit");
    const headers = { "X-Contentful-Topic": "ContentManagement.Entry.publish" };
    return { ...headers, ...signRequest(secret, { method: "POST", path, headers, body }, time) };
  },
  async sanity() {
    const { encodeSignatureHeader, SIGNATURE_HEADER_NAME } = await import("@sanity/webhook");
    return {
      "sanity-operation": "update",
      [SIGNATURE_HEADER_NAME]: await encodeSignatureHeader(body, time, secret),
    };
  },
  async github() {
    const { sign } = await import("@octokit/webhooks-methods");
    return { "X-GitHub-Event": "push", "X-Hub-Signature-256": await sign(secret, body) };
  },
  async standard() {
    const { Webhook } = await import("standardwebhooks");
    return {
      "webhook-id": "msg_1",
      "webhook-timestamp": String(Math.floor(time / 1000)),
      "webhook-signature": new Webhook(secret).sign("msg_1", new Date(time), body),
    };
  },
};

stdout.write(JSON.stringify(await signers[provider]()));
