import Link from "next/link";

import { tagged } from "../data";

export default async function Home() {
  const posts = await tagged("posts", "posts");
  return posts.map(({ slug, title }) => (
    <Link key={slug} href={`/blog/${slug}`}>
      {title}
    </Link>
  ));
}
