// A shop that says nothing of caching but `maxAge` for its files. Its arguments are its port and their folder.
import { randomUUID } from "node:crypto";
import express from "express";
import session from "express-session";

const [port, files] = process.argv.slice(2);
const polls = new Map();
const app = express();

const loggedIn = (request, response, next) => (request.session.user ? next() : response.redirect("/login"));
const ownToken = (request, response, next) =>
  request.session.token && request.body.token === request.session.token ? next() : response.sendStatus(403);

app.use("/assets", express.static(`${files}/assets`, { maxAge: "1d" }));
app.use(express.urlencoded(), session({ secret: "not secret", resave: false, saveUninitialized: false }));
app.use("/members", loggedIn, express.static(`${files}/members`, { maxAge: "1d" }));

app.get("/", (request, response) => response.send(`Hello, ${request.session.user ?? "stranger"}`));
app.get("/about", (request, response) => response.send("About the shop"));
app.get("/account", loggedIn, (request, response) => response.send(`Account of ${request.session.user}`));

app.get("/login", (request, response) => response.send("Log in"));
app.post("/login", (request, response) => {
  request.session.user = request.body.user;
  response.redirect("/account");
});
app.post("/logout", (request, response) => request.session.destroy(() => response.redirect("/")));

app.get(["/contact", "/survey"], (request, response) => {
  request.session.token ??= randomUUID();
  response.send(`<input name="token" value="${request.session.token}">`);
});
app.post("/send", ownToken, (request, response) => response.send(`Thanks, ${request.session.user ?? "stranger"}`));

app.get("/cart", (request, response) => response.send(`Cart: ${request.session.cart ?? "empty"}`));
app.post("/add", (request, response) => {
  request.session.cart = [...(request.session.cart ?? []), request.body.item];
  response.redirect("/cart");
});

app.get("/poll", loggedIn, (request, response) => polls.set(request.session.user, response));
app.post("/tell", (request, response) => {
  const { user } = request.body;
  polls.get(user)?.send(`News for ${user}`);
  response.sendStatus(polls.delete(user) ? 200 : 404);
});
app.get("/polling", (request, response) => response.json([...polls.keys()].sort()));

app.listen(port, "127.0.0.1");
