import { cookies } from "next/headers";

export default async function Page() {
  return <h1>{`Cart: ${(await cookies()).get("cartId")?.value ?? "empty"}`}</h1>;
}
