// The pages that this guards or chooses are static, so Next.js gives each an `s-maxage` of a year.
import { NextResponse } from "next/server";

export function proxy(request) {
  const to = (path) => new URL(path, request.url);
  switch (request.nextUrl.pathname) {
    case "/members":
      return request.cookies.has("token") ? NextResponse.next() : NextResponse.redirect(to("/login"));
    case "/staff":
      return request.headers.get("authorization") === `Basic ${btoa("alice:password")}`
        ? NextResponse.next()
        : new Response("Staff only", { status: 401, headers: { "WWW-Authenticate": "Basic" } });
    case "/news":
      return NextResponse.rewrite(to(`/news/${request.cookies.get("NEXT_LOCALE")?.value ?? "en"}`));
    case "/welcome": {
      const language = request.headers.get("accept-language")?.startsWith("de") ? "de" : "en";
      return NextResponse.rewrite(to(`/welcome/${language}`));
    }
  }
}

export const config = { matcher: ["/members", "/staff", "/news", "/welcome"] };
