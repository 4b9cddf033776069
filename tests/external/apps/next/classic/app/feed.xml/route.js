import { tagged } from "../../data";

export const dynamic = "force-static";

export async function GET() {
  const items = (await tagged("posts", "posts")).map(({ title }) => `<item>${title}</item>`);
  return new Response(`<rss>${items.join("")}</rss>`, { headers: { "content-type": "application/xml" } });
}
