// A blog's GraphQL API, on the server that its argument names: "yoga" or "apollo". It knows nothing of the edge.
import { createServer } from "node:http";
import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";
import { useAPQ } from "@graphql-yoga/plugin-apq";
import { GraphQLError } from "graphql";
import { createSchema, createYoga } from "graphql-yoga";

const numbers = (count) => Array.from({ length: count }, (_, index) => String(index));
const authors = new Map(numbers(6).map((id) => [id, { id, name: `Author ${id}` }]));
const posts = new Map(numbers(30).map((id) => [id, { id, title: `Post ${id}`, by: String(id % 5), topic: `t${id % 3}` }]));
const comments = new Map(numbers(20).map((id) => [id, { id, text: `Comment ${id}`, on: String(id >> 1) }]));
let next = 100;

const all = (table) => [...table.values()];
const add = (table, fields) => table.set(String(next), { id: String(next), ...fields }).get(String(next++));
const edit = (table, { id, ...fields }) => Object.assign(table.get(id), fields);
const remove = (table, id) => [table.get(id), table.delete(id)][0];

const typeDefs = `
  type Author { id: ID!, name: String!, posts: [Post!]! }
  type Post { id: ID!, title: String!, author: Author!, comments: [Comment!]! }
  type Comment { id: ID!, text: String! }
  type Query {
    post(id: ID!): Post, posts(topic: String, first: Int): [Post!]!, postCount: Int!
    author(id: ID!): Author, me: String, broken: String
  }
  type Mutation {
    addPost(title: String!, by: ID!, topic: String!): Post!, editPost(id: ID!, title: String, topic: String): Post!
    deletePost(id: ID!): Post!, hidePost(id: ID!): Boolean!, editAuthor(id: ID!, name: String!): Author!
    addComment(on: ID!, text: String!): Comment!, editComment(id: ID!, text: String!): Comment!
    deleteComment(id: ID!): Comment!
  }`;
const resolvers = {
  Author: { posts: ({ id }) => all(posts).filter(({ by }) => by === id) },
  Post: { author: ({ by }) => authors.get(by), comments: ({ id }) => all(comments).filter(({ on }) => on === id) },
  Query: {
    post: (_, { id }) => posts.get(id),
    posts: (_, { topic, first }) => all(posts).filter((post) => !topic || post.topic === topic).reverse().slice(0, first),
    postCount: () => posts.size,
    author: (_, { id }) => authors.get(id),
    me: (_, __, { authorization }) => authorization,
    broken: () => new GraphQLError("It is broken"),
  },
  Mutation: {
    addPost: (_, fields) => add(posts, fields),
    editPost: (_, fields) => edit(posts, fields),
    deletePost: (_, { id }) => remove(posts, id),
    hidePost: (_, { id }) => posts.delete(id),
    editAuthor: (_, fields) => edit(authors, fields),
    addComment: (_, fields) => add(comments, fields),
    editComment: (_, fields) => edit(comments, fields),
    deleteComment: (_, { id }) => remove(comments, id),
  },
};

const context = ({ req }) => ({ authorization: req.headers.authorization });

if (process.argv[2] === "apollo") {
  const listen = { host: "127.0.0.1", port: 0 };
  const { url } = await startStandaloneServer(new ApolloServer({ typeDefs, resolvers }), { context, listen });
  console.log(`port ${new URL(url).port}`);
} else {
  const yoga = createYoga({ schema: createSchema({ typeDefs, resolvers }), context, plugins: [useAPQ()] });
  const server = createServer(yoga).listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
}
