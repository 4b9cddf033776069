import { cookies } from "next/headers";

export default async function Account() {
  return <h1>{`Signed in as ${(await cookies()).get("session")?.value ?? "nobody"}`}</h1>;
}
