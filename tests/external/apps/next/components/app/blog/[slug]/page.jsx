import { notFound } from "next/navigation";

import { tagged } from "../../../data";

export const generateStaticParams = () => [{ slug: "post-0" }, { slug: "post-1" }];

export default async function Post({ params }) {
  const slug = decodeURIComponent((await params).slug);
  const post = await tagged(`posts/${slug}`, `post ${slug}`);
  if (!post || post.movedTo) notFound();
  return <h1>{post.title}</h1>;
}
