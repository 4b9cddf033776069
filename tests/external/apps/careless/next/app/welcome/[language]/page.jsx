export const generateStaticParams = () => ["en", "de", "fr"].map((language) => ({ language }));

export default async function Page({ params }) {
  return <h1>{`Welcome in ${(await params).language}`}</h1>;
}
