import { unstable_cache } from "next/cache";

import { read } from "../../../../cms";

export const generateStaticParams = () => [];

export default async function Author({ params }) {
  const { name } = await params;
  const author = await unstable_cache(() => read(`authors/${name}`), [name], { tags: [`author-${name}`] })();
  return <h1>{author.title}</h1>;
}
