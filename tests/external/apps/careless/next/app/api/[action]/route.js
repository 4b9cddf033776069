import { cookies } from "next/headers";

const actions = {
  login: (jar, form) => jar.set("token", form.get("user")),
  logout: (jar) => jar.delete("token"),
  add: (jar, form) => jar.set("cartId", form.get("item")),
  language: (jar, form) => jar.set("NEXT_LOCALE", form.get("language")),
};

export async function POST(request, { params }) {
  actions[(await params).action](await cookies(), await request.formData());
  return new Response("Done");
}
