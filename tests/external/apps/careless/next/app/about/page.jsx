export default function Page() {
  return <h1>About the shop</h1>;
}
