export const revalidate = 1;

export default function Ticking() {
  return <h1>{Date.now()}</h1>;
}
