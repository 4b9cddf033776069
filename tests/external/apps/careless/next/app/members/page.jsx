export default function Page() {
  return <h1>For members</h1>;
}
