// A front end on Apollo Client. GET /MODE?api=URL&operation=TEXT runs the operation, and answers with its data and with
// the cache's headers. The modes are the ways in which Apollo can send a query.
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { ApolloClient, gql, HttpLink, InMemoryCache } from "@apollo/client/core";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";

const sha256 = (text) => createHash("sha256").update(text).digest("hex");

const server = createServer(async (request, response) => {
  const { pathname: mode, searchParams: asked } = new URL(request.url, "http://front");
  const noting = async (...call) => {
    const reply = await fetch(...call);
    ["x-cache", "cache-status"].forEach((name) => response.setHeader(name, reply.headers.get(name) ?? ""));
    return reply;
  };
  const headers = request.headers.authorization ? { authorization: request.headers.authorization } : {};
  const http = new HttpLink({ uri: asked.get("api"), fetch: noting, headers, useGETForQueries: mode === "/get" });
  const persisted = new PersistedQueryLink({ sha256, useGETForHashedQueries: mode === "/persisted-get" });
  const client = new ApolloClient({ link: mode.startsWith("/persisted") ? persisted.concat(http) : http, cache: new InMemoryCache() });
  const text = asked.get("operation");
  try {
    const { data } = await (text.startsWith("mutation") ? client.mutate({ mutation: gql(text) }) : client.query({ query: gql(text) }));
    response.end(JSON.stringify(data));
  } catch (error) {
    response.writeHead(422).end(error.message);
  }
}).listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
