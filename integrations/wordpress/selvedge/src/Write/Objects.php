<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Tags;
use WP_Term;

/**
 * What a change of a term, comment or user purges, whether a hook or a plugin's SQL has told of it.
 */
final class Objects
{
    private Changes $changes;

    public function __construct(Changes $changes)
    {
        $this->changes = $changes;
    }

    public function term(int $id): void
    {
        $term = get_term($id);
        if (!$term instanceof WP_Term) {
            return;
        }
        $this->changes->cause('term', $term->taxonomy);
        $this->changes->tag("term-$id", "termlink-$id", "terms-$term->taxonomy", 'terms-any');
        $this->changes->tag(Tags::slug($term->slug), "in-$term->term_taxonomy_id");
        // A category's list includes the posts of the categories below it.
        foreach (array_map('get_term', get_ancestors($id, $term->taxonomy, 'taxonomy')) as $above) {
            $above instanceof WP_Term && $this->changes->tag("in-$above->term_taxonomy_id");
        }
    }

    /** @param array<string, string|null> $row Of either of the terms' tables. The term may be gone. */
    public function termRow(array $row): void
    {
        $id = (int) $row['term_id'];
        $this->term($id);
        $this->changes->tag("term-$id", "termlink-$id", 'terms-any');
        $this->changes->tag(isset($row['slug']) ? Tags::slug($row['slug']) : "terms-{$row['taxonomy']}");
    }

    /** @param bool $touchesZero Whether the term was or is empty. Most lists of terms leave out those. */
    public function termCount(int $id, string $taxonomy, bool $touchesZero): void
    {
        $this->changes->tag("term-$id", "counts-$taxonomy", 'counts-any');
        $touchesZero && $this->changes->tag("used-$taxonomy", 'used-any');
    }

    /** A post has gained or lost an approved comment. */
    public function commentsOf(int $post): void
    {
        $this->changes->cause('comment');
        $this->changes->tag("comments-$post");
        // Plugins keep logs as comments on posts that no visitor can see, such as orders.
        if ($post === 0 || is_post_type_viewable((string) get_post_type($post))) {
            $this->changes->tag('comments');
        }
    }

    public function commentText(int $id): void
    {
        $comment = get_comment($id);
        if ($comment && $comment->comment_approved === '1') {
            $this->changes->cause('comment');
            $this->changes->tag("comments-$comment->comment_post_ID");
        }
    }

    public function user(int $id): void
    {
        $this->changes->cause('user');
        $this->changes->sharedTag("user-$id", 'users');
    }
}
