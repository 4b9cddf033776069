import { updateTag } from "next/cache";

async function update(form) {
  "use server";
  form.getAll("tag").forEach((tag) => updateTag(tag));
}

export default function Edit() {
  return <form action={update} />;
}
