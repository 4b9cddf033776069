import { draftMode } from "next/headers";
import { notFound, permanentRedirect } from "next/navigation";

import { read } from "../../../../cms";
import { tagged } from "../../../data";

export const generateStaticParams = () => [{ slug: "post-0" }, { slug: "post-1" }];

export default async function Post({ params }) {
  const slug = decodeURIComponent((await params).slug);
  const post = (await draftMode()).isEnabled ? await read("draft") : await tagged(`posts/${slug}`, `post ${slug}`);
  if (!post) notFound();
  if (post.movedTo) permanentRedirect(`/blog/${post.movedTo}`);
  return <h1>{post.title}</h1>;
}
