import { read } from "../../../cms";

export const getStaticPaths = () => ({ paths: ["/docs/doc-0"], fallback: "blocking" });

export async function getStaticProps({ params }) {
  const doc = await read(`docs/${params.slug}`);
  return doc ? { props: doc } : { notFound: true };
}

export default function Doc({ title }) {
  return <h1>{title}</h1>;
}
