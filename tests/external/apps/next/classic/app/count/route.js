import { tagged } from "../../data";

// It is not in Next.js's cache, and asks the edge to keep it.
export async function GET() {
  const posts = await tagged("posts", "posts");
  return Response.json(posts.length, { headers: { "cache-control": "s-maxage=3600" } });
}
